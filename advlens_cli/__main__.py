from advlens_cli import main

main()
