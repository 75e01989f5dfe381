"""The sections of a case's report. Each turns findings into Markdown, or into nothing."""
