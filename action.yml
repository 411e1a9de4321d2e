name: kpack size check
description: Compares two builds with `kpack diff`, writes the report into the job's summary, and fails over a size budget.

inputs:
  old:
    description: The earlier build. It may be a wheel, a directory of wheels, a package, an image or a directory.
    required: true
  new:
    description: The build to check.
    required: true
  max-growth:
    description: Fail if the new build has grown by more than this, such as 10MB or 5%.
  max-size:
    description: Fail if the new build is larger than this, such as 100MiB.
  by:
    description: The keys that split the table, such as package,gpu. The default is file.
  top:
    description: The number of rows in each level of the table. The default is 20.

runs:
  using: composite
  steps:
    # The inputs go through the environment, so no shell reads them as code.
    - shell: bash
      run: bash "$GITHUB_ACTION_PATH/scripts/action.sh"
      env:
        INPUT_OLD: ${{ inputs.old }}
        INPUT_NEW: ${{ inputs.new }}
        INPUT_MAX_GROWTH: ${{ inputs.max-growth }}
        INPUT_MAX_SIZE: ${{ inputs.max-size }}
        INPUT_BY: ${{ inputs.by }}
        INPUT_TOP: ${{ inputs.top }}
