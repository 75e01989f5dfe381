"""Blocks as text, Markdown and HTML, and a comparison as JSON. Users' text is escaped here."""
