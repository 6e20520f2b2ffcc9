"""`report.html`, and its tables and figures as files of their own."""
