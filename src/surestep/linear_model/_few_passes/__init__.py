"""Solvers that read a narrow table a few times, and hold only a small part of its rows."""
