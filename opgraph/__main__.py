from opgraph.cli import main

main()
