jobs_uses = [backup, supervisor, trainers]
jobs = declare_dependency(
  dependencies: jobs_uses,
  link_with: static_library('jobs',
    'cluster_job.c',
    'job.c',
    'local_job.c',
    'local_watch.c',
    'merge_rules.c',
    'origin.c',
    'record_file.c',
    'report.c',
    'save_dir.c',
    'save_point.c',
    'scratch.c',
    'spread.c',
    'steps.c',
    dependencies: jobs_uses))
