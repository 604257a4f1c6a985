# For --use-plugin. Each job is one step of a scan, or about ten minutes of fits.
plugin: SLURM
plugin_args:
  sbatch_args: --cpus-per-task=1 --mem=3G --time=2:00:00
  max_jobs: 50
