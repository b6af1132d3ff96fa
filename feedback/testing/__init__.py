"""Test an agent against the real daemon. The sandbox replaces Linear, and the test acts as the owner."""
