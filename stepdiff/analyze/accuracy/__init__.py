"""Does B compute the same?"""
