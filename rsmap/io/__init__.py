"""URLs and retries, files, and tables."""

from rsmap.core.secrets import hide_in_logs

hide_in_logs()
