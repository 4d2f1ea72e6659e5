"""Before against after: two results, two traces or two git revisions."""
