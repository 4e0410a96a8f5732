from uqrun.cli.run import main

main()
