"""What needs Paddle itself. These modules import it, so `entry_points.py` imports them only when they are used.

Paddle's own annotations lack much of what it has, so type checks of calls to it are turned off.
"""
