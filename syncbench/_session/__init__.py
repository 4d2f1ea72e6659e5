"""What both backends report to: the session, and the way from a stack to a site."""
