from leaseguard_pod.main import main

main()
