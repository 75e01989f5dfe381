"""All that stepdiff knows about Megatron: flags, log quirks, layout, model shapes, known causes."""
