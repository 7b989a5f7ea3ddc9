"""Grids of trainings, and the tables and figures that are made from them."""
