from surestep._cli import main

main()
