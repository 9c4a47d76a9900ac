"""Files in buckets and on web servers, which are read through copies in the cache folder."""
