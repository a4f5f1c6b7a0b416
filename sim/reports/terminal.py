def print_run(run):
    print(run.result)
