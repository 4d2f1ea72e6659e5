"""From a result to the terminal, Markdown, HTML, plots and tables."""
