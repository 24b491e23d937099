"""Objectives, one step and the loop. All of it runs without Ray."""
