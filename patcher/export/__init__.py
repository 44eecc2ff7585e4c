"""`patcher export`: one file that patches one build, with a bare Python."""
