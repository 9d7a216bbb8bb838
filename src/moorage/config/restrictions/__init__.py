"""What holds a thread back besides the user's own policies: an administrator, a project, and what is not enforced."""
