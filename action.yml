name: syncbench
description: Fail when a PyTorch program gains a GPU sync. Needs no GPU and no write token.
branding:
  icon: pause-circle
  color: orange

inputs:
  baseline:
    description: The committed file that `syncbench check --update` wrote.
    required: true
  command:
    description: The program to run, as a shell would read it, such as `python train.py --steps 8`.
    default: ""
  arguments:
    description: Case files and further options for `syncbench check`, as a shell would read them.
    default: ""
  backend:
    description: sim on a runner with no GPU, or cuda on one that has one.
    default: sim
  working-directory:
    description: Where to run it.
    default: .

runs:
  using: composite
  steps:
    # Install your project and its torch first. This step changes none of the job's packages.
    - name: Install syncbench
      shell: bash
      run: python "$GITHUB_ACTION_PATH/action/install.py" "$RUNNER_TEMP/syncbench"

    - name: Check for new syncs
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_ARGUMENTS: ${{ inputs.arguments }}
        INPUT_BACKEND: ${{ inputs.backend }}
      # The command has a shell of its own, so that a line break or `&&` in it cannot escape the gate.
      run: |
        eval "arguments=($INPUT_ARGUMENTS)"
        if [ -n "$INPUT_COMMAND" ]; then
          arguments+=(-- bash -e -o pipefail -c "$INPUT_COMMAND")
        fi
        "$RUNNER_TEMP/syncbench/bin/python" -m syncbench check \
          --baseline "$INPUT_BASELINE" --backend "$INPUT_BACKEND" "${arguments[@]}"
