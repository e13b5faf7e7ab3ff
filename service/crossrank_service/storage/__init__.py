"""Where files are kept besides the user's disk: temporary folders, and S3 buckets.

Nothing above reads a bucket. It reads a local copy, and what it writes there is uploaded.
"""
