"""A case: one question, its workload and its arms."""
