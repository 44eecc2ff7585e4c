"""Turn sites into changes of text, gather those into blocks, and prove them."""
