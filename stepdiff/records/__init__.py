"""The typed records that measuring and analysis share."""
