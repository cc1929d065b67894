"""Joins the layers: from a context and options to something that predicts query rows."""
