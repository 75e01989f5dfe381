"""Is B slower?"""
