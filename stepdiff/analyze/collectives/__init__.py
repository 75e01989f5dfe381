"""The calls and bytes of communication."""
