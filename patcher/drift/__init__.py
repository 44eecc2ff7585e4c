"""Say what became of an anchor that missed. Imported only once something has drifted."""
