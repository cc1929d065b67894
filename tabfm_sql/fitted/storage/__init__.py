"""Fitted models as the rows of a table, which AI_FIT writes and AI_SCORE reads.

`table` lays the rows out and checks them, `state` holds one partition, `codec` turns objects into
bytes, and `classes` lists those that it may rebuild.
"""
