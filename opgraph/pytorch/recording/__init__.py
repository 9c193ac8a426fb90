"""`og.record`: a program runs untouched, and a tape of its operators is read afterwards."""
