"""Why is this version of a Megatron training slower or bigger than that one?"""
