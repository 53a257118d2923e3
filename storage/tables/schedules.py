"""The tables for schedules."""
