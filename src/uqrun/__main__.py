from uqrun.cli import main

main()
