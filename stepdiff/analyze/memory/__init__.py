"""Is B bigger?"""
