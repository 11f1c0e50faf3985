"""Where the results go, and what makes that exactly-once: parts, the plan, resuming and the status.

It exports nothing, so that reading a job's status loads none of the steps' libraries.
"""
