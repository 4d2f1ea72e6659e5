from syncbench._cli.app import main

main()
