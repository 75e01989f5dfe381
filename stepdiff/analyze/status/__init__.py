"""Does B run?"""
