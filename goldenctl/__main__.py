from goldenctl.cli import main

main()
