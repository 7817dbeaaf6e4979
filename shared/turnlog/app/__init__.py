"""What an app is made of: agents, their models and their tools."""
