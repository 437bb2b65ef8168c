"""Checks, before anything changes, that every pod which an edit touches is accounted for.

A blocker is whatever would stop the run or cost a workload its pods. A warning lets the run finish.
"""
