Remittance shall be effected forthwith.
