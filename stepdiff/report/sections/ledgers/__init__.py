"""The ledgers, which split a gap by function, as tables and figures."""
