"""The protocols of stock front ends, over the one view and the one set of commands."""
