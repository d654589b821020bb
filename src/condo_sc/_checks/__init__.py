"""Warnings about values and labels that would make a correction wrong."""
