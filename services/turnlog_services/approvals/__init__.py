"""The approval service: takes decisions, and settles what is overdue or can no longer run."""
