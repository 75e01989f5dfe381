"""Decides whether a stored run can stand in for a new one."""
