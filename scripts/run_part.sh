#!/bin/sh
# One element of an array job, for any scheduler:   run_part.sh STAGE I N [the flags of the run]
#
# With Grid Engine, where FLAGS names the data and the work folder:
#   qsub -cwd -V -N decode -t 1-16 -b y "scripts/run_part.sh DecodeClips \$SGE_TASK_ID 16 $FLAGS"
#   qsub -cwd -V -N spatial -t 1-4 -hold_jid decode -b y "scripts/run_part.sh ExtractSpatial \$SGE_TASK_ID 4 $FLAGS"
#   qsub -cwd -V -N temporal -t 1-4 -hold_jid decode -b y "scripts/run_part.sh ExtractTemporal \$SGE_TASK_ID 4 $FLAGS"
#   qsub -cwd -V -hold_jid spatial,temporal -b y "luigi --module pipeline RunAll $FLAGS"
#
# With --run-force or --run-retry-failed, add --run-as-of "$(date -u +%FT%TZ)" to FLAGS once, so that a job that is
# started again does not redo what it has finished.
set -eu
stage=$1 number=$2 total=$3
shift 3
exec luigi --module pipeline "$stage" --run-part "$number/$total" "$@"
