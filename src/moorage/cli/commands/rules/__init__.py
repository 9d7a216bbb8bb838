"""`moorage rules`: showing and removing stored approvals."""
