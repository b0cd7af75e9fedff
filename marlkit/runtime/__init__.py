"""Devices, precision, seeding, threads, processes and signals."""
