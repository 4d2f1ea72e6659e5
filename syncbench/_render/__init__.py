"""Everything that people read: the terminal, Markdown, HTML, plots and tables. It needs only the result."""
